# An assistant that answers in a few words, so that a short window holds many whole streams.
# Two prompts in three carry retrieved passages and span several packets.
kind: llm
rate: 40/s
prompts: samples/terminal-questions.jsonl
max_tokens: 8
timeout: 2s
