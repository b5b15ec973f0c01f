"""The process that runs jobs for the QuPath extension, and the records that the two exchange."""
