# To uninstall, and keep every Configuration: kubectl delete -k deploy -l app.kubernetes.io/part-of=petiole
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - crds/akri.sh_agentstatuses.yaml
  - crds/akri.sh_configurations.yaml
  - crds/akri.sh_instances.yaml
  - namespace.yaml
  - keep-policy.yaml
  - platforms.yaml
  - rbac.yaml
  - admission-policy.yaml
  - broker-policy.yaml
  - dra-policy.yaml
  - tenant-policy.yaml
  - scan.yaml
  - daemonset.yaml
  # Without this line, running containers do not follow a re-plugged device; see docs/replug.md.
  - replug.yaml
  - controller-rbac.yaml
  - controller.yaml
images:
  # To pull from your own registry, set newName and newTag.
  - name: petiole.local/petiole
    newTag: dev
