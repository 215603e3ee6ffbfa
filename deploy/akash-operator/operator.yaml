apiVersion: v1
kind: Service
metadata:
  name: rackfit
spec:
  ports:
    - {name: grpc, port: 8081, targetPort: grpc}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: rackfit
spec:
  replicas: 1
  template:
    spec:
      serviceAccountName: rackfit
      terminationGracePeriodSeconds: 70
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: operator-inventory
          image: rackfit
          # The provider dials in plaintext, with no credentials. Nobody can write.
          args:
            - serve
            - --listen=0.0.0.0:8081
            - --public-reads
            - --kubernetes
            - --akash-operator
            - --log-format=json
          ports:
            - {name: grpc, containerPort: 8081}
          startupProbe:
            grpc: {port: 8081, service: liveness}
            periodSeconds: 2
            failureThreshold: 90
          livenessProbe:
            grpc: {port: 8081, service: liveness}
            timeoutSeconds: 10
          readinessProbe:
            grpc: {port: 8081}
            periodSeconds: 2
            timeoutSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/rackfit}
            - {name: cache, mountPath: /var/cache/rackfit}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: data
          emptyDir: {}
        - name: tmp
          emptyDir: {sizeLimit: 64Mi}
        - name: cache
          emptyDir: {}
