"""One function for each RPC, with the types of its request and reply."""
