"""A reader for each kind of OCT file."""
from eyedge.oct.pictures import read_scan as read_circle
