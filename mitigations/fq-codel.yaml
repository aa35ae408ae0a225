# fq_codel with ECN, as tc sets it up by default. It needs no list of what is inference.
kind: fair_queue
ecn: true
