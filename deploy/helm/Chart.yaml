apiVersion: v2
name: gpucollect
description: Who holds each GPU and NPU, who is using it, and how we know
version: 0.4.0
appVersion: "0.4.0"
keywords: [gpu, npu, prometheus, hami, nvidia, ascend]
