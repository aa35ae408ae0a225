# A redundant path that is not deduplicated.
kind: duplicate
link: wan
share: 5%
