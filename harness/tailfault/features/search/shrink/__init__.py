"""`tailfault incident shrink`: the fewest episodes of a timeline that still breach its SLOs."""
