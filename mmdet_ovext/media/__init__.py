"""Photos, videos and folders in; timed frames out. Nothing here knows of detection."""
