# Azure ML, after `az login`. The cluster is created if it is missing, and costs nothing while idle.
kind: azureml
subscription: 00000000-0000-0000-0000-000000000000
resource_group: my-group
workspace: my-workspace             # or, for all three, `config: config.json`
cluster: trainway-t4
size: Standard_NC4as_T4_v3
max_nodes: 2
tier: low_priority                  # a preempted job goes on from its checkpoint
# identity: system                  # for storage without account keys
# price: 0.5                        # what you pay for a node and an hour
