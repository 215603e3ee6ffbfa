"""From the text of a Kubernetes manifest to the model, by kube-scheduler's own rules.

files, kinds/, checks/  the text, to valid templates with counts and labels
admission, quotas       what the API server adds, and what it rejects
drafts                  templates, split where a rule can tell their pods apart
node_rules, pod_rules   the scheduler's filters; volumes/ has those for claims
unknowns                the rules that cannot be evaluated
"""

from rackfit_server.manifests.files import is_quick, read_manifest
from rackfit_server.manifests.manifest import Manifest

__all__ = ["Manifest", "is_quick", "read_manifest"]
