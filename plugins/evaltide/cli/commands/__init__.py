"""One module for each command or group. Each has an `app`, and imports what is heavy only when it runs."""
