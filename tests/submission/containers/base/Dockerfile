# As in the official base images, there is no Python until the conda environment `habitat` is activated.
FROM scratch
COPY debian/ /
COPY environment/ /opt/conda/envs/habitat/
COPY activate /opt/conda/bin/
COPY habitat/ /opt/conda/envs/habitat/lib/python3.6/site-packages/habitat/
COPY evalai-remote-evaluation/ /evalai-remote-evaluation/
# The host's certificates, so that pip works behind a proxy that the host trusts.
COPY certificates.pem /opt/
ENV PATH=/opt/conda/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin PIP_CERT=/opt/certificates.pem
LABEL auxnav.stand-in="true"
