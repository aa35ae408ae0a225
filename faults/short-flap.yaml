# A loose connector: the link is gone for less time than routing takes to notice.
kind: link_flap
link: wan
down: 400ms
