"""`eyedge bench`: how fast this device screens. It needs only the base install."""
