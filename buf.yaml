version: v2
modules:
  - path: proto
lint:
  use:
    - STANDARD
  # Akash and Kubernetes chose these names, and the wire depends on them.
  ignore_only:
    ENUM_VALUE_PREFIX: [proto/akash]
    ENUM_ZERO_VALUE_SUFFIX: [proto/akash]
    PACKAGE_VERSION_SUFFIX: [proto/k8s]
    RPC_REQUEST_RESPONSE_UNIQUE: [proto/akash]
    RPC_REQUEST_STANDARD_NAME: [proto/akash]
    RPC_RESPONSE_STANDARD_NAME: [proto/akash]
    SERVICE_SUFFIX: [proto/akash]
breaking:
  use:
    - FILE
