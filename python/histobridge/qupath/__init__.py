"""The QuPath integration: the service behind the extension, commands on projects, and installation."""
