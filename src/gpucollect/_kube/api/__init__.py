"""The client of the API server, with its credentials, lists and watches."""
