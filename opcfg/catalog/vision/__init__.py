"""Images, regions and boxes."""
