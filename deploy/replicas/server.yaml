apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: rackfit
spec:
  replicas: 3
  volumeClaimTemplates: null
  template:
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: rackfit
      containers:
        - name: rackfit
          volumeMounts:
            - {mountPath: /var/lib/rackfit, $patch: delete}
