description: CRN (Zhu, Mao et al., 2022), a relation network with depth attention pooling and a JS loss.
head: crn
stages:
  - name: episodes
    rounds: 80
    objectives:
      crn: {}
    server: {momentum: 0.5}
