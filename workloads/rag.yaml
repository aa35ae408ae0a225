# Retrieval-augmented chat: auth, then three shards and a guardrail at once, then the model.
# As it stands every stage meets the simulated server. Give each its own `url`, and a `body` as it expects.
kind: pipeline
rate: 35/s
timeout: 5s
prompts: samples/terminal-questions.jsonl
stages:
  auth: {timeout: 1s, retries: 1}
  retrieval: {timeout: 1s, retries: 1, fan_out: 3}
  guardrail: {timeout: 1s, after: auth}
  model: {prompt: "{{prompt}}", max_tokens: 8, after: [retrieval, guardrail]}
