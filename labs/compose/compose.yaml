# Two small labs in one project. The services only hold a network each: tailfault brings the load and the server.
#
#   client --edge-- router --core-- server        app --flat-- model
name: tailfault-lab

x-idle: &idle
  image: busybox:stable
  init: true
  command: [sleep, "2147483647"]

# Without these, Docker rewrites or drops the packets that a container routes between two of its networks.
x-routed: &routed
  com.docker.network.bridge.enable_ip_masquerade: "false"
  com.docker.network.bridge.gateway_mode_ipv4: routed

services:
  client:
    <<: *idle
    cap_add: [NET_ADMIN]
    command: [sh, -c, "ip route add 198.18.12.0/24 via 198.18.11.254 && exec sleep 2147483647"]
    networks:
      edge: {ipv4_address: 198.18.11.2}
  router:
    <<: *idle
    sysctls: {net.ipv4.ip_forward: 1}
    networks:
      edge: {ipv4_address: 198.18.11.254}
      core: {ipv4_address: 198.18.12.254}
  server:
    <<: *idle
    cap_add: [NET_ADMIN]
    command: [sh, -c, "ip route add 198.18.11.0/24 via 198.18.12.254 && exec sleep 2147483647"]
    networks:
      core: {ipv4_address: 198.18.12.2}

  app:
    <<: *idle
    networks: [flat]
  model:
    <<: *idle
    networks: [flat]

networks:
  edge:
    driver_opts: *routed
    ipam: {config: [{subnet: 198.18.11.0/24}]}
  core:
    driver_opts: *routed
    ipam: {config: [{subnet: 198.18.12.0/24}]}
  flat:
