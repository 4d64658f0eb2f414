/* Makes a socket hear only the queue pairs of some processors' engines. */
#ifndef EPIC_QUEUE_FILTER_H
#define EPIC_QUEUE_FILTER_H

#include "processor.h"

/* For `first` and those attached to it. If they have too many for a filter, the socket hears everything, which costs only
 * time: an engine ignores what is not its own. */
void queue_filter_attach(int socket, const epic_processor *first);

#endif
