{{- $listen := dict "native" "0.0.0.0:9001" "http" "0.0.0.0:8124" "admin" "0.0.0.0:9364" }}
{{- $limits := dict "drain_delay" (printf "%ds" (int .Values.drain.delaySeconds)) "drain_timeout" (printf "%ds" (int .Values.drain.timeoutSeconds)) }}
{{- /* The spool stops short of its volume's size, past which a pod is evicted. */}}
{{- $spool := dict "dir" "/var/spool/chproxy-dedup" "max_total_bytes" (printf "%dMiB" (mul .Values.spool.sizeGiB 960)) }}
{{- /* Helm reads the values as YAML 1.1, in which an unquoted off is false. */}}
{{- $policy := deepCopy .Values.policy }}
{{- range $policy.tables }}
  {{- if eq (toString .token) "false" }}{{ $_ := set . "token" "off" }}{{ end }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "chproxy-dedup.name" . }}
  labels: {{- include "chproxy-dedup.labels" . | nindent 4 }}
data:
  policies.yaml: |
    {{- mergeOverwrite $policy (dict "listen" $listen "limits" $limits "spool" $spool) | toYaml | nindent 4 }}
