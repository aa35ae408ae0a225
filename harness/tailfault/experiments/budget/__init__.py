"""`tailfault budget`: which setting is turned, how a round is laid out, and the loop over rounds."""
