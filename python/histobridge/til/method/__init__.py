"""The steps of the sTIL method, on the raster."""
