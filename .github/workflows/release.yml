# For a tag such as v0.1.0: a GitHub release with the binaries, and the container image in this repository's packages.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  binary:
    strategy:
      matrix:
        include:
          # The oldest Ubuntu, because the binary needs a C library at least as new as the one it was built with.
          - { name: linux-x86_64, os: ubuntu-22.04, target: x86_64-unknown-linux-gnu }
          - { name: macos-arm64, os: macos-15, target: aarch64-apple-darwin }
          - { name: macos-x86_64, os: macos-15-intel, target: x86_64-apple-darwin }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    env:
      TARGET: ${{ matrix.target }}
      ARCHIVE: sandlot-${{ matrix.name }}.tar.gz
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup toolchain install --profile minimal --target "$TARGET" "$RUSTUP_TOOLCHAIN"
      - run: cargo build --release --locked --target "$TARGET"
      - name: Check that it runs and that its version is the tag's
        run: test "$("target/$TARGET/release/sandlot" --version)" = "sandlot ${GITHUB_REF_NAME#v}"
      - name: Pack
        run: |
          mkdir archive
          cp "target/$TARGET/release/sandlot" LICENSE archive/
          if [ "$RUNNER_OS" = Linux ]; then cp packaging/sandlot.service archive/; fi
          cd archive
          tar -czf "../$ARCHIVE" -- *
      - uses: actions/upload-artifact@v5
        with:
          name: ${{ matrix.name }}
          path: ${{ env.ARCHIVE }}
          if-no-files-found: error

  image:
    needs: binary
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Build, try and push
        env:
          TOKEN: ${{ github.token }}
        run: |
          image=ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}
          docker build --file packaging/Containerfile --tag "$image" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" .
          docker run --rm "$image" --version
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          docker push "$image"

  release:
    needs: [binary, image]
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v6
        with:
          merge-multiple: true
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum sandlot-*.tar.gz >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag \
            --notes "Before you upgrade, read $GITHUB_SERVER_URL/$GH_REPO/blob/$GITHUB_REF_NAME/CHANGELOG.md" \
            sandlot-*.tar.gz SHA256SUMS
