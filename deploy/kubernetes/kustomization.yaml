# kubectl apply -k deploy/kubernetes - see docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - models.yaml
  - replicas.yaml
  - autoscaler.yaml
  - proxy.yaml
  - network.yaml
  - ../haproxy
secretGenerator:
  # Make the file yourself: (umask 077; openssl rand -hex 32 > deploy/kubernetes/tokens)
  # Git ignores it, and nothing applies without it. To change the tokens, apply again.
  - name: opkiln-tokens
    files: [tokens]
    # Replicas reread the file, so new tokens need no new pods, which would lose their tensors.
    options: {disableNameSuffixHash: true}
images:
  # Set newName to where you have pushed the image.
  - {name: opkiln, newName: opkiln, newTag: 0.1.0}
