"""From a user's files to padded batches. Nothing here knows about models."""
