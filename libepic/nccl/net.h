/* The net plugin: messages from one process to another. None of its functions waits for a peer. */
#ifndef EPIC_NCCL_NET_H
#define EPIC_NCCL_NET_H

#include "nccl_abi.h"

nccl_listen_v8 net_listen;
nccl_net_connect_v8 net_connect;
nccl_accept net_accept;
nccl_isend_v9 net_isend;
nccl_irecv_v9 net_irecv;
nccl_net_iflush net_iflush;
nccl_close net_close_listen;

#endif
