"""Where the calls of a batch run: in worker processes of this machine, or on a Dask cluster."""
