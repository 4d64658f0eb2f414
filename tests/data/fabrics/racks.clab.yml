# Two racks under two spines.
name: racks

topology:
  defaults:
    kind: linux
  groups:
    network:
      kind: arista_ceos
  nodes:
    leaf1: &switch
      group: network
    leaf2: *switch
    spine1: *switch
    spine2:
      <<: *switch
      labels:
        epic-kind: plain
    h1:
    h2:
    h3:
    h4:
    grafana:

  links:
    - endpoints: ["h1:eth1", "leaf1:eth1"]
    - endpoints: ["h2:eth1", "leaf1:eth2"]
    - endpoints: ["h3:eth1", "leaf2:eth1"]
    - endpoints: ["h4:eth1", "leaf2:eth2"]
    - endpoints: ["leaf1:eth49", "spine1:eth1"]
    - endpoints: ["leaf1:eth50", "spine2:eth1"]
    - endpoints: ["leaf2:eth49", "spine1:eth2"]
    - type: veth
      mtu: 9500
      endpoints:
        - { node: leaf2, interface: eth50 }
        - { node: spine2, interface: eth2 }
    - endpoints: ["spine1:eth9", "host:uplink"]
