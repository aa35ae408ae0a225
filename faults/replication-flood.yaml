# A model or a snapshot is copied between the sites as fast as TCP will go.
kind: bulk_flood
link: wan
flows: 8
congestion_control: cubic
