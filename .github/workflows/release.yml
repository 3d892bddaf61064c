# A tag such as v0.1.0 publishes the image, the Helm chart, the packages and the binaries.
name: release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+"]

permissions: {}

defaults:
  run:
    # Naming the shell turns on pipefail.
    shell: bash

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Compare the tag with the versions
        run: |
          expect() {
            grep -qxF "$2" "$1" && return
            echo "::error file=$1::The tag is $GITHUB_REF_NAME, so $1 must have the line: $2"
            exit 1
          }
          version=${GITHUB_REF_NAME#v}
          expect Cargo.toml "version = \"$version\""
          expect config/chart/Chart.yaml "version: $version"
          expect config/chart/Chart.yaml "appVersion: $version"

  # This job runs the dependencies' build scripts, so it may write nothing.
  build:
    needs: check
    strategy:
      matrix:
        include:
          - { architecture: amd64, runner: ubuntu-24.04 }
          - { architecture: arm64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    permissions:
      contents: read
    env:
      ARCHITECTURE: ${{ matrix.architecture }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Build the image, and see that it starts
        run: |
          docker build --target build --tag builder .
          docker build --tag "headroomd:$ARCHITECTURE" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
            --label "org.opencontainers.image.revision=$GITHUB_SHA" .
          docker run --rm --read-only --network none "headroomd:$ARCHITECTURE" --version
          docker save --output "$ARCHITECTURE.tar" "headroomd:$ARCHITECTURE"
      # The builder is Debian 12, so the .deb depends on that release's libraries and not on the runner's.
      - name: Package the image's binary
        run: |
          docker run --rm --network none --volume "$PWD:/checkout" builder \
            /checkout/systemd/package /checkout/packages /out/headroomd
      - uses: actions/upload-artifact@v7
        with:
          name: image-${{ matrix.architecture }}
          path: ${{ matrix.architecture }}.tar
          if-no-files-found: error
          retention-days: 7
      - uses: actions/upload-artifact@v7
        with:
          name: packages-${{ matrix.architecture }}
          path: packages
          if-no-files-found: error
          retention-days: 7

  push:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v8
        with:
          pattern: image-*
          merge-multiple: true
      # A registry takes only lower-case names.
      - name: Package the chart, with the image as its default
        run: |
          image=ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}
          echo "IMAGE=$image" >>"$GITHUB_ENV"
          sed -i "s|^image: .*|image: $image|" config/chart/values.yaml
          helm package config/chart
      - name: Sign in to the registry
        env:
          TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
      - name: Push the image
        run: |
          for architecture in amd64 arm64; do
            docker load --input "$architecture.tar"
            docker tag "headroomd:$architecture" "$IMAGE-$architecture"
            docker push "$IMAGE-$architecture"
          done
          docker buildx imagetools create --tag "$IMAGE" "$IMAGE-amd64" "$IMAGE-arm64"
      - name: Push the chart
        run: helm push headroomd-*.tgz "oci://ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts"

  release:
    needs: push
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          pattern: packages-*
          merge-multiple: true
      - name: Publish the packages and their checksums
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          sha256sum headroomd* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" headroomd* SHA256SUMS --repo "$GITHUB_REPOSITORY" --verify-tag \
            --notes "Read the [changelog]($GITHUB_SERVER_URL/$GITHUB_REPOSITORY/blob/$GITHUB_REF_NAME/CHANGELOG.md) before you upgrade."
