repo:
  namespace: zipc
  api: v2.0
