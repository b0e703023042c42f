// Keeps each backend's source list from being empty.
