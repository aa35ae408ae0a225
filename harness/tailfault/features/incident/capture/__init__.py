"""A packet capture as evidence: round trips, outages, resends and limits on packet size."""
