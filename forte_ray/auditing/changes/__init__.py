"""What has changed: the mix of kinds, the kinds that are missing, and the images' properties."""
