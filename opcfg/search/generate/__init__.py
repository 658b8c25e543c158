"""Draws valid random graphs from the catalog. This runs in a worker, since it asks MXNet."""
