"""Times every gate through every interface."""
