repo:
  namespace: rucx
  api: v2.0
