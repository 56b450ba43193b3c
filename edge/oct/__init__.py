"""OCT of the optic nerve head: reading scans, finding their layers, and measuring them."""
