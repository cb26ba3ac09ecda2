"""The course as a web site. Run `python start.py site`."""
