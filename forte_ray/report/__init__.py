"""An audit or an inspection as one HTML page."""
