apiVersion: v1
kind: Service
metadata:
  name: rackfit
spec:
  selector:
    app.kubernetes.io/name: rackfit
  ports:
    - {name: grpc, port: 8081, targetPort: grpc}
---
# Gives each server its own name, since an agent reports to all of them.
apiVersion: v1
kind: Service
metadata:
  name: rackfit-pods
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: rackfit
  ports:
    - {name: grpc, port: 8081, targetPort: grpc}
    - {name: metrics, port: 9090, targetPort: metrics}
