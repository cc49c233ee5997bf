description: First-order MAML (Finn et al., 2017) on a two-layer learner above the encoder.
head: maml
stages:
  - name: episodes
    rounds: 80
    objectives:
      maml: {}
    server: {momentum: 0.5}
