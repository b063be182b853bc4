"""Small tools that know nothing of k-means."""
