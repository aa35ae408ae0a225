# A retrieval-augmented pipeline whose index may move to another site. It searches, and then fetches what it found.
# What do 40 ms in front of retrieval cost, and where is the cliff?
#
#   tailfault budget labs/studies/rag-placement.yaml --fault far-index --candidate 40ms    both questions
#   tailfault run labs/studies/rag-placement.yaml                                          stage by stage
version: 1
lab: two-site
load: 2x
workloads:
  rag:
    kind: pipeline
    rate: 35/s
    timeout: 5s
    prompts: ../../workloads/samples/terminal-questions.jsonl
    stages:
      auth: {timeout: 1s}
      search: {timeout: 1s, fan_out: 3}
      fetch: {timeout: 1s}
      model: {prompt: "{{prompt}}", max_tokens: 8}
faults:
  far-index:
    kind: delay
    link: wan
    delay: 40ms
    scope: [{workload: rag/search}, {workload: rag/fetch}]
schedule: {blocks: 8, window: 1.5s, washout: 0.5s}
slos:
  - {workload: rag, ttft: {p95: 150ms}}
