command: python train.py --device {device} --dtype {dtype}
include: ../_harness
device: "{device}"
timeout: 5m
env: {NVIDIA_TF32_OVERRIDE: 0}  # on a card, float32 would otherwise multiply with 10 bits
matrix:
  device: [cpu, gpu]
  dtype: [float32, float64]
overrides:
  - when: {dtype: float64}
    kpis:
      gradient_error: {max: 1e-8, threshold: 1e-8 abs}
      state_gap: {max: 1e-12, threshold: 1e-12 abs}
watch: [python/paddle/nn/layer/rnn.py, paddle/phi/**/*rnn*, paddle/phi/**/*lstm*]
data:
  polarity:
    url: https://raw.githubusercontent.com/nltk/nltk_data/5db857e6f7df11eabb5e5665836db9ec8df07e28/packages/corpora/sentence_polarity.zip
    sha256: 6e1ed4405b65c7eabf1d199a7f7c437091ac21da0ea7467b410a74062574566b
    fallback: generated
kpis:
  gradient_error: {better: lower, max: 1e-3, threshold: 1e-4 abs}
  state_gap: {better: lower, max: 1e-5, threshold: 1e-5 abs}
