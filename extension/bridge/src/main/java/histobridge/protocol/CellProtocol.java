package histobridge.protocol;

import histobridge.bridge.Rpc;
import histobridge.protocol.JobProtocol.JobRequest;
import histobridge.protocol.JobProtocol.OutputCells;
import java.util.List;

/** The procedures of the cell job. Python detects nuclei; QuPath expands and measures them. */
public interface CellProtocol {
    Rpc<JobRequest, CellPlanReply> PLAN = new Rpc<>("cells.plan", JobRequest.class, CellPlanReply.class);
    Rpc<JobRequest, NucleiReply> DETECT = new Rpc<>("cells.detect", JobRequest.class, NucleiReply.class);

    record CellPlanReply(CellPlan plan) { }

    /**
     * Python's measurement settings, resolved for one image.
     *
     * @param names the 160 measurements, in Python's order
     * @param parameters a canonical string of all parameters that determine the values
     */
    record CellPlan(List<String> names, String parameters, double maxWidthUm, double simplifyPx, double expansionUm,
        double maxCellScale, double smoothingUm, String smoothingLabel, double maxEdgeUm, double textureDiameterUm,
        double texturePixelUm, int textureBins) { }

    record NucleiReply(OutputCells nuclei) { }
}
