"""Commands on a QuPath project, which run the extension in a JVM inside Python."""
