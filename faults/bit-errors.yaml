# A failing transceiver.
kind: corrupt
link: wan
share: 0.5%
