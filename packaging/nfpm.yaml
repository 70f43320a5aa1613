# The .deb and the .rpm. packaging/build sets the variables.
name: bulkhub
version: ${VERSION}
arch: ${ARCH}
section: net
maintainer: The Bulkhub authors
license: MIT
homepage: https://github.com/bulkhub/bulkhub
description: |-
  Durable buffer for events and webhooks
  Takes events over HTTP, syncs them to disk and delivers them in batches,
  to Elasticsearch, OpenSearch or any other HTTP destination.
recommends: [ca-certificates]
overrides:
  deb: {depends: [passwd]}
  rpm: {depends: [shadow-utils]}

# /var/lib/bulkhub is not listed, so no package manager ever removes it.
contents:
  - {src: "${FILES}/hubd", dst: /usr/bin/hubd, expand: true}
  - {src: "${FILES}/hubctl", dst: /usr/bin/hubctl, expand: true}
  - {src: packaging/hubd.service, dst: /usr/lib/systemd/system/hubd.service, file_info: {mode: 0644}}
  - {dst: /etc/bulkhub, type: dir, file_info: {mode: 0755}}
  - src: packaging/hub.yaml
    dst: /etc/bulkhub/hub.yaml
    type: config|noreplace
    file_info: {mode: 0640, group: bulkhub} # passwords end up in it

  - {src: "${FILES}/config.example.yaml", dst: /usr/share/doc/bulkhub/config.example.yaml, expand: true}
  - {src: "${FILES}/LICENSE", dst: /usr/share/doc/bulkhub/copyright, expand: true}

  - {src: "${FILES}/completions/hubd.bash", dst: /usr/share/bash-completion/completions/hubd, expand: true}
  - {src: "${FILES}/completions/hubctl.bash", dst: /usr/share/bash-completion/completions/hubctl, expand: true}
  - {src: "${FILES}/completions/*.fish", dst: /usr/share/fish/vendor_completions.d/, expand: true}
  - {src: "${FILES}/completions/hubd.zsh", dst: /usr/share/zsh/vendor-completions/_hubd, expand: true, packager: deb}
  - {src: "${FILES}/completions/hubctl.zsh", dst: /usr/share/zsh/vendor-completions/_hubctl, expand: true, packager: deb}
  - {src: "${FILES}/completions/hubd.zsh", dst: /usr/share/zsh/site-functions/_hubd, expand: true, packager: rpm}
  - {src: "${FILES}/completions/hubctl.zsh", dst: /usr/share/zsh/site-functions/_hubctl, expand: true, packager: rpm}

scripts:
  preinstall: packaging/scripts/preinstall
  postinstall: packaging/scripts/postinstall
  preremove: packaging/scripts/preremove
  postremove: packaging/scripts/postremove
