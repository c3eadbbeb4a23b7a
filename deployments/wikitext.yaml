# Fine-tunes GPT-2 on WikiText-2 (Merity, Xiong, Bradbury and Socher). It needs the extra `language`.
name: wikitext
recipe: language
data:
  source: https://wikitext.smerity.com/wikitext-2-raw-v1.zip#sha256=ef7edb566e3e2b2d31b29c1fdb0c89a4cc683597484c3dc2517919c615435a11
model: {name: openai-community/gpt2, pretrained: true, score_initial: true}
train:
  epochs: 1
  batch_size: 8
  sequence_length: 256
  lr: 1e-4
  schedule: cosine
  clip_norm: 1.0
gate: {metric: perplexity}
